/* Exceptions, and bringing a pipeline's message to the Java thread that called it. */
#include <stdarg.h>

int vsnprintf(char *, size_t, const char *, va_list);
int pthread_key_create(unsigned *, void (*)(void *));
int pthread_setspecific(unsigned, const void *);
void *pthread_getspecific(unsigned);

/* `format` and its strings are ASCII. Gives false. */
__attribute__((format(printf, 3, 4))) static bool throw_new(JNIEnv *env, const char *class, const char *format, ...) {
    char text[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    const jobject found = JNI(FindClass, class);
    if (found) JNI(ThrowNew, found, text);
    return false;
}
#define REFUSE(...) throw_new(env, "java/lang/IllegalArgumentException", __VA_ARGS__)

/* Null if an exception is pending. */
static jobject construct(JNIEnv *env, const char *class, const char *descriptor, jvalue first, jvalue second) {
    const jobject found = JNI(FindClass, class);
    const jmethodID constructor = found ? JNI(GetMethodID, found, "<init>", descriptor) : NULL;
    return constructor ? JNI(NewObjectA, found, constructor, ((jvalue[]){first, second})) : NULL;
}

/* One call's first message, after the pipeline's name. */
typedef struct {
    int is_taken;
    size_t length;
    char text[8192];
} Report;

static unsigned report_key; /* gives the Report of the call that a thread is working for */

static void add_to_report(Report *report, const char *text) {
    while (*text && report->length < sizeof report->text) report->text[report->length++] = *text++;
}

static void begin_report(Report *report, const char *name) {
    report->is_taken = report->length = 0;
    add_to_report(report, name);
    add_to_report(report, ": ");
    pthread_setspecific(report_key, report);
}

/* The message holds the user's own text. NewStringUTF would abort an app on some, so Java decodes it. */
static void throw_report(JNIEnv *env, Report *report, int code) {
    if (!report->is_taken) add_to_report(report, "it failed");
    while (report->text[report->length - 1] == '\n' || report->text[report->length - 1] == ' ') report->length--;
    const jobject bytes = JNI(NewByteArray, report->length), utf8 = bytes ? JNI(NewStringUTF, "UTF-8") : NULL;
    if (!utf8) return;
    JNI(SetByteArrayRegion, bytes, 0, report->length, report->text);
    jvalue made = {.l = bytes};
    made.l = construct(env, "java/lang/String", "([BLjava/lang/String;)V", made, (jvalue){.l = utf8});
    if (made.l) made.l = construct(env, PACKAGE "/PipelineException", "(Ljava/lang/String;I)V", made, (jvalue){code});
    if (made.l) JNI(Throw, made.l);
}

void halide_error(void *user_context, const char *message) {
    Report *report = pthread_getspecific(report_key);
    if (!report) halide_print(user_context, message);
    else if (!SWAP(report->is_taken, 1)) add_to_report(report, message);
}

typedef struct {
    halide_task_t task;
    uint8_t *closure;
    Report *report;
} Loop;

/* A task may run on a pool thread, or on another call's thread while that waits. */
static int run_task(void *user_context, int index, uint8_t *closure) {
    const Loop *loop = (Loop *)closure;
    Report *own = pthread_getspecific(report_key);
    pthread_setspecific(report_key, loop->report);
    const int error = loop->task(user_context, index, loop->closure);
    pthread_setspecific(report_key, own);
    return error;
}

int halide_do_par_for(void *user_context, halide_task_t task, int min, int extent, uint8_t *closure) {
    Loop loop = {task, closure, pthread_getspecific(report_key)};
    return halide_default_do_par_for(user_context, run_task, min, extent, (uint8_t *)&loop);
}
