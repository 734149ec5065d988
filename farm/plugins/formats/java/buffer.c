/* The methods of StridedBuffer. They refuse what no pipeline could take, and call.c checks the rest. */

/* The class keeps this in an int[]. Its shape never reaches too far. */
typedef struct {
    int32_t position, remaining; /* of the ByteBuffer, when the view was made */
    int32_t counts_bytes;        /* else `first` and the strides count elements, whose size is not known yet */
    int32_t first;               /* from the position to the element at the mins */
    Shape shape;
} Layout;
enum { LAYOUT_INTS = sizeof(Layout) / sizeof(int32_t) };

#define JOIN(package, name) package##_StridedBuffer_##name
#define SYMBOL(package, name) JOIN(package, name)
#define METHOD(name, ...) jobject SYMBOL(PACKAGE_SYMBOL, name)(JNIEnv * env, jobject self, __VA_ARGS__)
#define NO_BUFFER(...) (REFUSE(__VA_ARGS__), NULL)

/* Gives its ByteBuffer. */
static jobject read_buffer(JNIEnv *env, jobject buffer, Layout *layout) {
    const jobject class = JNI(GetObjectClass, buffer);
    const jobject ints = JNI(GetObjectField, buffer, JNI(GetFieldID, class, "layout", "[I"));
    const jobject data = JNI(GetObjectField, buffer, JNI(GetFieldID, class, "data", "Ljava/nio/ByteBuffer;"));
    JNI(DeleteLocalRef, class);
    JNI(GetIntArrayRegion, ints, 0, LAYOUT_INTS, (int32_t *)layout);
    const bool has_failed = JNI(ExceptionCheck);
    JNI(DeleteLocalRef, ints);
    return has_failed ? NULL : data;
}

static jobject new_buffer(JNIEnv *env, jobject data, const Layout *layout) {
    const jobject ints = JNI(NewIntArray, LAYOUT_INTS);
    if (!ints) return NULL;
    JNI(SetIntArrayRegion, ints, 0, LAYOUT_INTS, (const int32_t *)layout);
    const jvalue first = {.l = data}, second = {.l = ints};
    return construct(env, PACKAGE "/StridedBuffer", "(Ljava/nio/ByteBuffer;[I)V", first, second);
}

static jobject view(JNIEnv *env, jobject data, bool counts_bytes, int rank, const int32_t *extents,
                    const int32_t *strides) {
    if (!data) return NO_BUFFER("data is null, and must be a direct ByteBuffer");
    Layout layout = {.counts_bytes = counts_bytes, .shape.rank = rank};
    for (int d = 0; d < rank; d++) {
        if (extents[d] < 0)
            return NO_BUFFER("the extent of dimension %d is %d, and must not be negative", d, extents[d]);
        layout.shape.dim[d].extent = extents[d];
    }
    if (!lay_out(&layout.shape, strides))
        return NO_BUFFER("these extents and strides span more than a ByteBuffer holds");
    layout.first = -reach_of(&layout.shape).low;
    layout.position = JNI(CallIntMethod, data, nio.position);
    if (!JNI(ExceptionCheck)) layout.remaining = JNI(CallIntMethod, data, nio.remaining);
    return JNI(ExceptionCheck) ? NULL : new_buffer(env, data, &layout);
}

/* Gives how many there are, or -1. */
static int read_ints(JNIEnv *env, jobject array, const char *name, int32_t *values) {
    const int count = array ? JNI(GetArrayLength, array) : -1;
    if (count < 0 || count > MOST_DIMENSIONS)
        return REFUSE("%s must be an array of at most %d numbers", name, MOST_DIMENSIONS), -1;
    JNI(GetIntArrayRegion, array, 0, count, values);
    return JNI(ExceptionCheck) ? -1 : count;
}

/* For strides that the app gave, of which none may be taken for FREE. */
static jobject strided_view(JNIEnv *env, jobject data, bool counts_bytes, int rank, const int32_t *extents,
                            const int32_t *strides) {
    for (int d = 0; d < rank; d++)
        if (strides[d] == FREE) return NO_BUFFER("the stride of dimension %d is more than a ByteBuffer holds", d);
    return view(env, data, counts_bytes, rank, extents, strides);
}

METHOD(plane, jobject data, int32_t width, int32_t height, int32_t row_stride, int32_t pixel_stride) {
    return strided_view(env, data, true, 2, (int32_t[]){width, height}, (int32_t[]){pixel_stride, row_stride});
}

METHOD(rgba, jobject data, int32_t width, int32_t height, int32_t row_bytes) {
    return strided_view(env, data, true, 3, (int32_t[]){width, height, 4}, (int32_t[]){4, row_bytes, 1});
}

METHOD(interleaved, jobject data, int32_t width, int32_t height, int32_t channels) {
    return view(env, data, false, 3, (int32_t[]){width, height, channels}, (int32_t[]){FREE, FREE, 1});
}

METHOD(planar, jobject data, jobject extent_array) {
    int32_t extents[MOST_DIMENSIONS], strides[MOST_DIMENSIONS];
    for (int d = 0; d < MOST_DIMENSIONS; d++) strides[d] = FREE;
    const int rank = read_ints(env, extent_array, "extents", extents);
    return rank < 0 ? NULL : view(env, data, false, rank, extents, strides);
}

METHOD(strided, jobject data, jobject extent_array, jobject stride_array) {
    int32_t extents[MOST_DIMENSIONS], strides[MOST_DIMENSIONS];
    const int rank = read_ints(env, extent_array, "extents", extents);
    const int count = rank < 0 ? -1 : read_ints(env, stride_array, "strides", strides);
    if (count < 0) return NULL;
    if (count != rank)
        return NO_BUFFER("strides has %d numbers, and must have one for each of %d extents", count, rank);
    return strided_view(env, data, false, rank, extents, strides);
}

METHOD(withMins, jobject min_array) {
    Layout layout;
    int32_t mins[MOST_DIMENSIONS];
    const jobject data = read_buffer(env, self, &layout);
    const int count = data ? read_ints(env, min_array, "mins", mins) : -1;
    if (count < 0) return NULL;
    if (count != layout.shape.rank)
        return NO_BUFFER("mins has %d numbers, and must have one for each of %d dimensions", count, layout.shape.rank);
    for (int d = 0; d < count; d++) {
        const int32_t most = INT32_MAX - layout.shape.dim[d].extent;
        if (mins[d] > most) return NO_BUFFER("mins[%d] is %d, and must be at most %d", d, mins[d], most);
        layout.shape.dim[d].min = mins[d];
    }
    return new_buffer(env, data, &layout);
}

METHOD(crop, int32_t dimension, int32_t min, int32_t extent) {
    Layout layout;
    const jobject data = read_buffer(env, self, &layout);
    if (!data) return NULL;
    if (dimension < 0 || dimension >= layout.shape.rank)
        return NO_BUFFER("dimension is %d, and the buffer has %d dimensions", dimension, layout.shape.rank);
    halide_dimension_t *dim = &layout.shape.dim[dimension];
    if (extent < 0 || min < dim->min || (int64_t)min + extent > dim->min + dim->extent)
        return NO_BUFFER("min %d and extent %d must lie within dimension %d, which has min %d and extent %d", min,
                         extent, dimension, dim->min, dim->extent);
    if (extent) layout.first += (min - dim->min) * dim->stride;
    dim->min = min, dim->extent = extent;
    return new_buffer(env, data, &layout);
}
