/* What each generated method tells call.c about its pipeline. It follows jni.h. */
enum { FREE = INT32_MIN };

typedef struct {
    const char *name, *type_name;
    uint8_t code, bits;
    bool is_buffer, is_output;
    bool has_formula; /* a stride must follow from the arguments, as in `set_stride(width)` */
    int32_t rank, alignment;
    int32_t strides[MOST_DIMENSIONS]; /* the constant that each must be, or FREE */
} Parameter;

typedef struct {
    const char *name;
    int (*run)(void **); /* null if it was not built for this ABI */
    const Parameter *parameters;
    int count;
    bool takes_context;
} Pipeline;

/* A boolean or an integer comes as `j`. Any failure leaves an exception pending. */
void farm_java_call(JNIEnv *env, const Pipeline *pipeline, jvalue *values);
