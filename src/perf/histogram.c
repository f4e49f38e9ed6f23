#include "perf/histogram.h"

void ar_histogram_merge(struct ar_histogram *total, const struct ar_histogram *part)
{
    for (size_t i = 0; i < AR_HISTOGRAM_BUCKETS; i++)
        total->counts[i] += part->counts[i];
    total->sum += part->sum;
}

static double middle_of(size_t bucket)
{
    const size_t shift = ar_max(bucket >> AR_HISTOGRAM_BITS, 1) - 1;
    const uint64_t least = (bucket - (shift << AR_HISTOGRAM_BITS)) << shift;

    return (double)least + (double)((UINT64_C(1) << shift) - 1) / 2;
}

/* The least value that `per_mille` thousandths of the samples do not exceed. */
static double percentile(const struct ar_histogram *histogram, uint64_t total, uint64_t per_mille)
{
    const uint64_t rank = ar_max((total * per_mille + 999) / 1000, 1);
    size_t bucket = 0;

    for (uint64_t seen = histogram->counts[0]; seen < rank;)
        seen += histogram->counts[++bucket];
    return middle_of(bucket);
}

/* Bins end at round numbers: 10, 15, 20, 30, 50, 70, 100 and so on. */
static uint64_t bin_end_ns(size_t bin)
{
    static const uint64_t steps[] = {10, 15, 20, 30, 50, 70};
    uint64_t end = steps[bin % ar_countof(steps)];

    for (size_t decade = bin / ar_countof(steps); decade; decade--)
        end *= 10;
    return end;
}

static json_t *to_bins(const struct ar_histogram *histogram, uint64_t total, double ns_per_tick)
{
    json_t *bins = json_array();
    size_t bucket = 0;

    for (size_t bin = 0; total; bin++) {
        uint64_t count = 0;

        while (count < total && middle_of(bucket) * ns_per_tick < (double)bin_end_ns(bin))
            count += histogram->counts[bucket++];
        if (count)
            json_array_append_new(
                bins, json_pack("{sIsIsI}", "from_ns", (json_int_t)(bin ? bin_end_ns(bin - 1) : 0),
                                "to_ns", (json_int_t)bin_end_ns(bin), "count", (json_int_t)count));
        total -= count;
    }
    return bins;
}

void ar_histogram_describe(const struct ar_histogram *histogram, double ns_per_tick, json_t *result)
{
    static const struct {
        const char *name;
        uint64_t per_mille;
    } points[] = {{"min", 0},   {"p50", 500},   {"p90", 900},
                  {"p99", 990}, {"p99_9", 999}, {"max", 1000}};
    json_t *latency = json_object();
    uint64_t total = 0;

    for (size_t i = 0; i < AR_HISTOGRAM_BUCKETS; i++)
        total += histogram->counts[i];
    for (size_t i = 0; i < ar_countof(points); i++)
        json_object_set_new(
            latency, points[i].name,
            json_real(percentile(histogram, total, points[i].per_mille) * ns_per_tick));
    json_object_set_new(latency, "mean",
                        json_real((double)histogram->sum / (double)total * ns_per_tick));
    json_object_set_new(result, "latency_ns", latency);
    json_object_set_new(result, "histogram", to_bins(histogram, total, ns_per_tick));
}
