/* The part of the Java Native Interface that is used here, declared so that building needs no JDK. */
#include <stdbool.h>
#include <stdint.h>

typedef void *jobject, *jmethodID, *jfieldID;
typedef union {
    int32_t i;
    int64_t j;
    float f;
    double d;
    jobject l;
} jvalue;

/* Each points to a table of functions, whose slots the specification fixes. */
typedef void *const *JNIEnv, *const *JavaVM;
#define JNI(name, ...) ((name##_t *)(*env)[name##_slot])(env __VA_OPT__(,) __VA_ARGS__)
#define SLOT(slot, result, name, ...) \
    enum { name##_slot = slot };      \
    typedef result name##_t(JNIEnv *, ##__VA_ARGS__)

SLOT(6, jobject, FindClass, const char *);
SLOT(13, int32_t, Throw, jobject);
SLOT(14, int32_t, ThrowNew, jobject, const char *);
SLOT(21, jobject, NewGlobalRef, jobject);
SLOT(23, void, DeleteLocalRef, jobject);
SLOT(24, uint8_t, IsSameObject, jobject, jobject);
SLOT(30, jobject, NewObjectA, jobject, jmethodID, const jvalue *);
SLOT(31, jobject, GetObjectClass, jobject);
SLOT(33, jmethodID, GetMethodID, jobject, const char *, const char *);
SLOT(34, jobject, CallObjectMethod, jobject, jmethodID, ...);
SLOT(37, uint8_t, CallBooleanMethod, jobject, jmethodID, ...);
SLOT(49, int32_t, CallIntMethod, jobject, jmethodID, ...);
SLOT(94, jfieldID, GetFieldID, jobject, const char *, const char *);
SLOT(95, jobject, GetObjectField, jobject, jfieldID);
SLOT(144, jfieldID, GetStaticFieldID, jobject, const char *, const char *);
SLOT(145, jobject, GetStaticObjectField, jobject, jfieldID);
SLOT(167, jobject, NewStringUTF, const char *);
SLOT(171, int32_t, GetArrayLength, jobject);
SLOT(176, jobject, NewByteArray, int32_t);
SLOT(179, jobject, NewIntArray, int32_t);
SLOT(203, void, GetIntArrayRegion, jobject, int32_t, int32_t, int32_t *);
SLOT(208, void, SetByteArrayRegion, jobject, int32_t, int32_t, const void *);
SLOT(211, void, SetIntArrayRegion, jobject, int32_t, int32_t, const int32_t *);
SLOT(228, uint8_t, ExceptionCheck);
SLOT(230, void *, GetDirectBufferAddress, jobject);

enum { JNI_ERR = -1, JNI_VERSION_1_6 = 0x10006, GetEnv_slot = 6 /* of a JavaVM */ };
typedef int32_t GetEnv_t(JavaVM *, JNIEnv **, int32_t);
