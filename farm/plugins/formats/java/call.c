/* One call: it checks the arguments, copies the buffers whose layout the pipeline would refuse, and runs it. */

typedef struct {
    const char *method;
    const Parameter *parameter;
    intptr_t size;      /* of an element; the rest is of a buffer alone */
    uint8_t *host;      /* the app's element at the mins, or null if there are no elements */
    Shape given, shape; /* the app's, and the one that the pipeline gets */
    void *copy;
    halide_buffer_t raw;
} Argument;

#define OUT_OF_MEMORY "java/lang/OutOfMemoryError"
#define WRONG(format, ...) REFUSE("%s: %s " format, argument->method, argument->parameter->name, ##__VA_ARGS__)

/* To the nearest, ties to even. */
static uint16_t narrowed(float value, bool is_bfloat) {
    const uint32_t bits = (jvalue){.f = value}.i, sign = bits >> 16 & 0x8000, size = bits & 0x7fffffff;
    if (size > 0x7f800000) return 0x7fff;
    if (is_bfloat) return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    if (size >= 0x477ff000) return sign | 0x7c00;
    /* Beside 0.5, a float's last place is a subnormal float16's. */
    if (size < 0x38800000) return sign | ((jvalue){.f = __builtin_fabsf(value) + 0.5f}.i - 0x3f000000);
    return sign | (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
}

static bool take_scalar(JNIEnv *env, const Argument *argument, jvalue *value) {
    const int code = argument->parameter->code, bits = argument->parameter->bits;
    if (code == halide_type_float || code == halide_type_bfloat) {
        if (bits == 16) value->i = narrowed(value->f, code == halide_type_bfloat);
    } else if (bits == 1) {
        value->j = value->j != 0;
    } else if (bits < 64) {
        const long long least = code == halide_type_int ? -(1ll << (bits - 1)) : 0, most = least + (1ll << bits) - 1;
        if (value->j < least || value->j > most)
            return WRONG("is %lld, and must be from %lld to %lld", (long long)value->j, least, most);
    }
    return true;
}

static bool check_data(JNIEnv *env, const Argument *argument, jobject data) {
    const bool is_read_only = JNI(CallBooleanMethod, data, nio.is_read_only);
    if (JNI(ExceptionCheck)) return false;
    if (argument->parameter->is_output && is_read_only) return WRONG("is an output, and must not be read-only");
    if (argument->size == 1) return true;
    const jobject order = JNI(CallObjectMethod, data, nio.order);
    if (JNI(ExceptionCheck)) return false;
    const bool is_native = JNI(IsSameObject, order, nio.little_endian);
    JNI(DeleteLocalRef, order);
    return is_native || WRONG("holds %s, so its ByteBuffer must have order(ByteOrder.nativeOrder())",
                              argument->parameter->type_name);
}

static bool take_buffer(JNIEnv *env, Argument *argument, jobject buffer) {
    const Parameter *parameter = argument->parameter;
    if (!buffer) return WRONG("is null, and must be a %d-D buffer of %s", parameter->rank, parameter->type_name);
    Layout layout;
    const jobject data = read_buffer(env, buffer, &layout);
    if (!data || !check_data(env, argument, data)) return false;
    uint8_t *const start = JNI(GetDirectBufferAddress, data);
    JNI(DeleteLocalRef, data); /* `buffer` keeps it alive */

    Shape *given = &argument->given;
    *given = layout.shape;
    if (given->rank != parameter->rank)
        return WRONG("has %d dimensions, and must have %d", given->rank, parameter->rank);
    if (is_empty(given)) return true;
    if (!start) return WRONG("must be in a direct ByteBuffer, as from allocateDirect");
    const int32_t size = argument->size, unit = layout.counts_bytes ? 1 : size;
    const long long needed = (layout.first + reach_of(given).high) * unit + size;
    if (needed > layout.remaining)
        return WRONG("needs %lld bytes as %s, and its ByteBuffer had %d from position to limit%s", needed,
                     parameter->type_name, layout.remaining, layout.position ? ". Does it need rewind()?" : "");
    for (int d = 0; d < given->rank && layout.counts_bytes; d++) {
        if (given->dim[d].stride % size)
            return WRONG("holds %s, so its strides must be multiples of %d bytes, and dimension %d has %d",
                         parameter->type_name, size, d, given->dim[d].stride);
        given->dim[d].stride /= size;
    }
    if (overlaps(given->dim, given->rank)) return WRONG("has elements that overlap: its strides must step over them");
    argument->host = start + layout.position + layout.first * unit;
    return true;
}

/* Buffers that interleave, as a camera's U and V do, are apart if they could be two slices of one buffer. */
static bool share_elements(const Argument *a, const Argument *b) {
    const Reach p = reach_of(&a->given), q = reach_of(&b->given);
    if (a->host + (p.high + 1) * a->size <= b->host + q.low * b->size) return false;
    if (b->host + (q.high + 1) * b->size <= a->host + p.low * a->size) return false;
    const int32_t rank = a->given.rank, size = a->size, distance = b->host - a->host;
    if (b->size != size || b->given.rank != rank || distance % size) return true;
    halide_dimension_t both[MOST_DIMENSIONS + 1] = {{.extent = 2, .stride = distance / size}};
    for (int d = 0; d < rank; d++) {
        if (a->given.dim[d].stride != b->given.dim[d].stride) return true;
        both[d + 1] = a->given.dim[d];
        both[d + 1].extent = larger(a->given.dim[d].extent, b->given.dim[d].extent);
    }
    return overlaps(both, rank + 1);
}

static bool take_arguments(JNIEnv *env, const Pipeline *pipeline, Argument *arguments, jvalue *values) {
    for (Argument *argument = arguments; argument < arguments + pipeline->count; argument++, values++) {
        const Parameter *parameter = argument->parameter = &pipeline->parameters[argument - arguments];
        argument->method = pipeline->name, argument->size = (parameter->bits + 7) / 8;
        if (!(parameter->is_buffer ? take_buffer(env, argument, values->l) : take_scalar(env, argument, values)))
            return false;
        /* Outputs come last. The pipeline itself copies an input that one overlaps. */
        for (const Argument *other = arguments; other < argument && argument->host; other++)
            if (other->parameter->is_output && other->host && share_elements(other, argument))
                return WRONG("overlaps %s, and outputs must be apart", other->parameter->name);
    }
    return true;
}

/* Fills in `raw`. With no elements it is still given memory, since a null pointer would ask for a bounds query. */
static bool present(JNIEnv *env, Argument *argument, bool must_be_dense) {
    const Parameter *parameter = argument->parameter;
    Shape *shape = &argument->shape;
    *shape = argument->given;
    bool suits = argument->host && !must_be_dense;
    for (int d = 0; d < shape->rank; d++) {
        if (parameter->strides[d] == FREE) continue;
        suits &= shape->dim[d].extent == 1 || shape->dim[d].stride == parameter->strides[d];
        shape->dim[d].stride = parameter->strides[d];
    }
    if (!suits && !lay_out(shape, parameter->strides))
        return WRONG("is too large for the strides that the pipeline fixes");
    if (!suits && argument->host && overlaps(shape->dim, shape->rank))
        return WRONG("does not fit the strides that the pipeline fixes. Crop it to the channels that are expected");

    uint8_t *host = argument->host;
    const uintptr_t mask = larger(parameter->alignment, argument->size) - 1;
    if (!suits || (uintptr_t)host & mask) {
        const Reach reach = reach_of(shape);
        const int64_t before = -reach.low * argument->size, bytes = before + (reach.high + 1) * argument->size + mask;
        argument->copy = bytes <= INTPTR_MAX ? halide_malloc(NULL, bytes) : NULL;
        if (!argument->copy)
            return throw_new(env, OUT_OF_MEMORY, "%s: no room to copy %s", argument->method, parameter->name);
        host = (uint8_t *)(((uintptr_t)argument->copy + (uintptr_t)before + mask) & ~mask);
        /* An output too, since a pipeline may leave some of it as it was. */
        if (argument->host) copy_elements(host, shape, argument->host, &argument->given, shape->rank, argument->size);
    }
    argument->raw = (halide_buffer_t){
        .host = host, .type = {parameter->code, parameter->bits, 1}, .dimensions = shape->rank, .dim = shape->dim};
    return true;
}

enum { THROWN = 1 }; /* no pipeline's code */

static int attempt(JNIEnv *env, const Pipeline *pipeline, Argument *arguments, jvalue *values, bool is_retry) {
    void *context = NULL, *slots[pipeline->count + 1];
    slots[0] = &context;
    int code = 0;
    for (int i = 0; i < pipeline->count && !code; i++) {
        const Parameter *parameter = arguments[i].parameter;
        slots[i + 1] = parameter->is_buffer ? (void *)&arguments[i].raw : &values[i];
        if (parameter->is_buffer && !present(env, &arguments[i], is_retry && parameter->has_formula)) code = THROWN;
    }
    if (!code) code = pipeline->run(slots + !pipeline->takes_context);
    for (Argument *each = arguments; each < arguments + pipeline->count; each++) {
        if (each->raw.device && !code) code = halide_copy_to_host(NULL, &each->raw);
        if (each->raw.device) halide_device_free(NULL, &each->raw);
        if (each->copy && each->host && each->parameter->is_output && !code)
            copy_elements(each->host, &each->given, each->raw.host, &each->shape, each->shape.rank, each->size);
        if (each->copy) halide_free(NULL, each->copy);
        each->copy = NULL;
    }
    return code;
}

static void run(JNIEnv *env, const Pipeline *pipeline, Argument *arguments, jvalue *values) {
    Report reports[2], *report = reports;
    begin_report(report, pipeline->name);
    int code = attempt(env, pipeline, arguments, values, false);
    bool has_formula = false;
    for (int i = 0; i < pipeline->count; i++) has_formula |= pipeline->parameters[i].has_formula;
    /* Constraints are checked before any work, and most formulas ask only for rows with no padding. If that does not
       help, the first message is the one that speaks of the app's own strides. */
    if (code == halide_error_code_constraint_violated && has_formula) {
        begin_report(&reports[1], pipeline->name);
        code = attempt(env, pipeline, arguments, values, true);
        if (code != halide_error_code_constraint_violated) report = &reports[1];
    }
    pthread_setspecific(report_key, NULL);
    if (code && !JNI(ExceptionCheck)) throw_report(env, report, code);
}

void farm_java_call(JNIEnv *env, const Pipeline *pipeline, jvalue *values) {
    if (!pipeline->run)
        return (void)throw_new(env, "java/lang/UnsupportedOperationException",
                               "%s was not built for this process's ABI", pipeline->name);
    const size_t bytes = pipeline->count * sizeof(Argument);
    Argument *arguments = malloc(bytes);
    if (!arguments) return (void)throw_new(env, OUT_OF_MEMORY, "%s: out of memory", pipeline->name);
    memset(arguments, 0, bytes);
    if (take_arguments(env, pipeline, arguments, values)) run(env, pipeline, arguments, values);
    free(arguments);
}
