"""The part of an AAR that Java and Kotlin call: three small classes, and the JNI library that does their work."""
