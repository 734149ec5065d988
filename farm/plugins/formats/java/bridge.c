/* The native methods of one Java package, which PACKAGE and PACKAGE_SYMBOL name. Every processor is little-endian. */
#include "system.h"

#include "device.h"
#include "jni.h"

#include "entry.h"

/* Of java.nio, which is never unloaded. */
static struct {
    jmethodID position, remaining, is_read_only, order;
    jobject little_endian;
} nio;

#include "errors.c"
#include "shapes.c"

#include "buffer.c"
#include "call.c"

/* It must not look for the package's classes: another thread may be initialising one, and waiting for this library. */
int32_t JNI_OnLoad(JavaVM *vm, void *reserved) {
    JNIEnv *env;
    if (((GetEnv_t *)(*vm)[GetEnv_slot])(vm, &env, JNI_VERSION_1_6) || pthread_key_create(&report_key, NULL))
        return JNI_ERR;
    const jobject buffer = JNI(FindClass, "java/nio/ByteBuffer"), order = JNI(FindClass, "java/nio/ByteOrder");
    nio.position = JNI(GetMethodID, buffer, "position", "()I");
    nio.remaining = JNI(GetMethodID, buffer, "remaining", "()I");
    nio.is_read_only = JNI(GetMethodID, buffer, "isReadOnly", "()Z");
    nio.order = JNI(GetMethodID, buffer, "order", "()Ljava/nio/ByteOrder;");
    const jfieldID little = JNI(GetStaticFieldID, order, "LITTLE_ENDIAN", "Ljava/nio/ByteOrder;");
    nio.little_endian = JNI(NewGlobalRef, JNI(GetStaticObjectField, order, little));
    return JNI_VERSION_1_6;
}
