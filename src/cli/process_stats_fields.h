/* Reading the JSON of processes, which may be of a release that lacks a field. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

static inline json_int_t ar_field_number(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static inline json_int_t ar_field_number_in(const json_t *object, const char *part, const char *key)
{
    return ar_field_number(json_object_get(object, part), key);
}

static inline const char *ar_field_text(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key)) ?: "-";
}

static inline bool ar_field_is_same(const json_t *a, const json_t *b, const char *key)
{
    return json_equal(json_object_get(a, key), json_object_get(b, key));
}

/* Declares `item`, and gives it each element of the array `key`. */
#define ar_field_for_each(item, object, key)                                                       \
    for (size_t item##_index = 0; item##_index < json_array_size(json_object_get(object, key));    \
         item##_index++)                                                                           \
        for (json_t * (item) = json_array_get(json_object_get(object, key), item##_index); (item); \
             (item) = NULL)

/* A number as the key of an object. */
struct ar_field_key {
    char text[24];
};

static inline struct ar_field_key ar_field_key(json_int_t number)
{
    struct ar_field_key key;

    snprintf(key.text, sizeof(key.text), "%lld", number);
    return key;
}
