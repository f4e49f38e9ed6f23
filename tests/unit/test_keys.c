/* A device's table of memory keys. Each test has a device of its own. */
#include "core/memory/keys.h"
#include "hosts.h"
#include "unit.h"

static char owners[AR_KEY_SLOTS];

/* Every field follows from `serial`, so a mixture of two writes can be told. */
static struct ar_mkey numbered(uint32_t key, uint32_t serial)
{
    return (struct ar_mkey){.key = key,
                            .pd_id = serial,
                            .flags = serial + 1,
                            .iova = serial + 2,
                            .length = serial + 3,
                            .va = serial + 4,
                            .qpn = serial + 5};
}

static bool is_whole(const struct ar_mkey *mkey)
{
    const struct ar_mkey whole = numbered(mkey->key, mkey->pd_id);

    return mkey->flags == whole.flags && mkey->iova == whole.iova && mkey->length == whole.length &&
           mkey->va == whole.va && mkey->qpn == whole.qpn;
}

static void write_key(struct ar_device *device, struct ar_mkey mkey)
{
    ar_keys_lock();
    ar_key_write(device, &mkey);
    ar_keys_unlock();
}

static void destroy_key(struct ar_device *device, uint32_t key)
{
    ar_keys_lock();
    ar_key_close(device, key);
    ar_key_release(device, key);
    ar_keys_unlock();
}

static void *owner_of(struct ar_device *device, uint32_t key)
{
    ar_keys_lock();
    void *owner = ar_key_owner(device, key);
    ar_keys_unlock();
    return owner;
}

static bool is_valid(const struct ar_device *device, uint32_t key)
{
    struct ar_mkey mkey;

    return ar_key_read_own(device, key, &mkey);
}

static void a_key_is_valid_from_its_write_to_its_close(void **state)
{
    struct ar_device *device = *state;
    const uint32_t key = ar_key_reserve(device, owners);
    struct ar_mkey mkey;

    assert_false(is_valid(device, 0));
    assert_false(is_valid(device, key));
    write_key(device, numbered(key, 40));
    assert_true(ar_key_read(&device->key_view, key, &mkey));
    assert_int_equal(mkey.pd_id, 40);
    assert_true(is_whole(&mkey));
    for (int bit = 0; bit < 32; bit++)
        assert_false(is_valid(device, key ^ 1U << bit));
    /* Binding a window changes the low byte, and its owner must still be found. */
    assert_ptr_equal(owner_of(device, key ^ 0xff), owners);
    assert_null(owner_of(device, key ^ 1U << 31));

    destroy_key(device, key);
    assert_false(is_valid(device, key));
    assert_null(owner_of(device, key));
}

static void a_full_table_refuses_and_then_reuses_a_slot_under_a_new_key(void **state)
{
    struct ar_device *device = *state;
    static uint32_t keys[AR_KEY_SLOTS];

    for (size_t i = 0; i < AR_KEY_SLOTS; i++) {
        keys[i] = ar_key_reserve(device, &owners[i]);
        assert_in_range(keys[i], 0x100, UINT32_MAX - 1);
    }
    assert_int_equal(ar_key_reserve(device, owners), 0);
    for (size_t i = 0; i < AR_KEY_SLOTS; i++)
        assert_ptr_equal(owner_of(device, keys[i]), &owners[i]);

    /* A slot has 4,096 keys, so chance alone would repeat one many times. */
    for (uint32_t i = 0, key = keys[5]; i < 100000; i++) {
        const uint32_t stale = key;

        destroy_key(device, stale);
        key = ar_key_reserve(device, owners);
        assert_int_equal(ar_key_slot(&device->key_view, key), 5);
        write_key(device, numbered(key, i));
        assert_true(is_valid(device, key));
        assert_false(is_valid(device, stale));
    }
    assert_int_equal(ar_key_reserve(device, owners), 0);
}

static void a_released_slot_rests_before_it_is_reused(void **state)
{
    struct ar_device *device = *state;
    const uint32_t stale = ar_key_reserve(device, owners);
    uint32_t key = stale;
    uint32_t releases = 0;

    do {
        write_key(device, numbered(key, 1));
        destroy_key(device, key);
        assert_in_range(++releases, 1, 10000);
        key = ar_key_reserve(device, owners);
    } while (ar_key_slot(&device->key_view, key) != ar_key_slot(&device->key_view, stale));
    assert_true(releases > 256);
}

static void an_access_needs_the_pd_every_right_and_the_range(void **state)
{
    const uint32_t rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ;
    const struct ar_mkey mkey = {.pd_id = 3, .flags = rights, .iova = 0x1000, .length = 0x100};
    const struct ar_mkey top = {.pd_id = 3, .iova = UINT64_MAX - 0xff, .length = 0x100};

    (void)state;
    assert_true(ar_mkey_allows(&mkey, 3, rights, 0x1000, 0x100));
    assert_true(ar_mkey_allows(&mkey, 3, IBV_ACCESS_REMOTE_READ, 0x10ff, 1));
    assert_false(ar_mkey_allows(&mkey, 4, rights, 0x1000, 1));
    assert_false(ar_mkey_allows(&mkey, 3, rights | IBV_ACCESS_REMOTE_WRITE, 0x1000, 1));
    assert_false(ar_mkey_allows(&mkey, 3, 0, 0xfff, 1));
    assert_false(ar_mkey_allows(&mkey, 3, 0, 0xfff, 2));
    assert_false(ar_mkey_allows(&mkey, 3, 0, 0x1100, 1));
    assert_false(ar_mkey_allows(&mkey, 3, 0, 0x1001, 0x100));

    /* Sums that wrap, and end inside the region or before it. */
    assert_false(ar_mkey_allows(&mkey, 3, 0, 0x1010, UINT64_MAX));
    assert_false(ar_mkey_allows(&mkey, 3, 0, UINT64_MAX, 0x1002));
    assert_true(ar_mkey_allows(&top, 3, 0, UINT64_MAX, 1));
    assert_false(ar_mkey_allows(&top, 3, 0, UINT64_MAX, 2));
    assert_false(ar_mkey_allows(&top, 3, 0, 0, 1));
}

static void a_change_of_flags_shows_in_the_version(void **state)
{
    struct ar_device *device = *state;
    const uint32_t key = ar_key_reserve(device, owners);
    struct ar_mkey before;
    struct ar_mkey after;

    write_key(device, (struct ar_mkey){.key = key, .flags = AR_KEY_MAPPABLE | AR_KEY_WINDOW});
    assert_true(ar_key_read(&device->key_view, key, &before));
    ar_keys_lock();
    ar_key_change_flags(device, key, AR_KEY_MAPPABLE, AR_KEY_REMAPPED);
    ar_keys_unlock();
    assert_true(ar_key_read(&device->key_view, key, &after));
    assert_int_equal(after.flags, AR_KEY_WINDOW | AR_KEY_REMAPPED);
    assert_int_not_equal(after.version, before.version);

    /* As a peer finds it if the owner is stopped in the middle of a change. */
    device->key_view.records[ar_key_slot(&device->key_view, key)].version++;
    assert_false(ar_key_read(&device->key_view, key, &after));
}

struct writer {
    struct ar_device *device;
    uint32_t key;
    _Atomic bool stop;
};

static void *rewrite(void *argument)
{
    struct writer *writer = argument;

    for (uint32_t serial = 1; !writer->stop; serial++)
        write_key(writer->device, numbered(writer->key, serial));
    return NULL;
}

static void a_reader_never_sees_half_a_write(void **state)
{
    struct ar_device *device = *state;
    struct writer writer = {.device = device, .key = ar_key_reserve(device, owners)};
    uint32_t torn = 0;
    uint32_t missed = 0;

    write_key(device, numbered(writer.key, 0));

    /* On one core a change is seen only once in a time slice, so the reads are bounded too. */
    const pthread_t thread = start_thread(rewrite, &writer);
    for (uint32_t reads = 0, changes = 0, last = 0;
         changes < 50000 && (reads < 20000000 || changes < 10); reads++) {
        struct ar_mkey mkey;

        if (reads % 4096 == 0)
            missed += !is_valid(device, writer.key);
        if (ar_key_read(&device->key_view, writer.key, &mkey)) {
            torn += !is_whole(&mkey);
            changes += mkey.pd_id != last;
            last = mkey.pd_id;
        }
    }
    writer.stop = true;
    join_thread(thread);
    assert_int_equal(torn, 0);
    assert_int_equal(missed, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_key_is_valid_from_its_write_to_its_close, unit_device_setup),
        cmocka_unit_test_setup(a_full_table_refuses_and_then_reuses_a_slot_under_a_new_key,
                               unit_device_setup),
        cmocka_unit_test_setup(a_released_slot_rests_before_it_is_reused, unit_device_setup),
        cmocka_unit_test_setup(an_access_needs_the_pd_every_right_and_the_range, unit_device_setup),
        cmocka_unit_test_setup(a_change_of_flags_shows_in_the_version, unit_device_setup),
        cmocka_unit_test_setup(a_reader_never_sees_half_a_write, unit_device_setup),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
