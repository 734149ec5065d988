/* Where the elements of a strided buffer lie. */

typedef struct {
    int32_t rank;
    halide_dimension_t dim[MOST_DIMENSIONS];
} Shape;

/* The lowest and highest offsets from the element at the mins. */
typedef struct {
    int64_t low, high;
} Reach;

static int64_t magnitude(int64_t value) { return value < 0 ? -value : value; }
static int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
static int64_t reach_along(halide_dimension_t dim) { return dim.stride * larger(dim.extent - 1, 0); }
static bool is_too_far(Reach reach) { return reach.high - reach.low >= INT32_MAX; }

/* It stops once that is too far, so nothing overflows. */
static Reach reach_of(const Shape *shape) {
    Reach reach = {0, 0};
    for (int d = 0; d < shape->rank && !is_too_far(reach); d++)
        *(shape->dim[d].stride < 0 ? &reach.low : &reach.high) += reach_along(shape->dim[d]);
    return reach;
}

static bool is_empty(const Shape *shape) {
    for (int d = 0; d < shape->rank; d++)
        if (!shape->dim[d].extent) return true;
    return false;
}

/* Elements are taken to overlap unless each dimension steps over all those with smaller strides. */
static bool overlaps(const halide_dimension_t *dim, int rank) {
    for (int d = 0; d < rank; d++) {
        int64_t inner = 0;
        for (int other = 0; other < rank; other++)
            if (other != d && magnitude(dim[other].stride) <= magnitude(dim[d].stride))
                inner += magnitude(reach_along(dim[other]));
        if (dim[d].extent > 1 && magnitude(dim[d].stride) <= inner) return true;
    }
    return false;
}

/* Keeps the strides that are not FREE, and puts each other dimension outside all before it. False if too large. */
static bool lay_out(Shape *shape, const int32_t *strides) {
    int64_t span = 1;
    for (int d = 0; d < shape->rank; d++)
        if (strides[d] != FREE) span = larger(span, magnitude(strides[d]) * shape->dim[d].extent);
    for (int d = 0; d < shape->rank; d++) {
        if (span > INT32_MAX) return false;
        shape->dim[d].stride = strides[d] == FREE ? span : strides[d];
        if (strides[d] == FREE) span *= larger(shape->dim[d].extent, 1);
    }
    return !is_too_far(reach_of(shape));
}

/* Copies the elements alone, since what lies between them may be another plane's. */
static void copy_elements(uint8_t *to, const Shape *to_shape, const uint8_t *from, const Shape *from_shape, int rank,
                          intptr_t size) {
    if (!rank) return (void)memcpy(to, from, size);
    const int d = rank - 1;
    const intptr_t count = to_shape->dim[d].extent;
    if (count == 1) return copy_elements(to, to_shape, from, from_shape, d, size);
    const intptr_t to_step = size * to_shape->dim[d].stride, from_step = size * from_shape->dim[d].stride;
#define EACH(action) \
    for (intptr_t i = 0; i < count; i++, to += to_step, from += from_step) action
    if (d) EACH(copy_elements(to, to_shape, from, from_shape, d, size));
    else if (to_step == size && from_step == size) memcpy(to, from, count * size);
    else if (size == 1) EACH(*to = *from);
    else if (size == 2) EACH(__builtin_memcpy(to, from, 2));
    else if (size == 4) EACH(__builtin_memcpy(to, from, 4));
    else EACH(__builtin_memcpy(to, from, 8));
}
