/* What the harness and the qemu plugin beside it write to stdout: a kind, a size and that many bytes. */
#pragma once

enum Record { STARTED, BUFFER, MESSAGE, PRINTED, NANOSECONDS, EXECUTED, NAME, FIGURES, DSP_CALLS, DSP_PACKETS, SERVED };

/* The harness tells the plugin of an event, and a value, by reading from this descriptor, which no process has. */
enum { COUNTER = 0x6661726d };
/* TOTAL and RETURNED ask for EXECUTED records. A TASK's value is how many it stands for. */
enum Event { TOTAL, CALLING, LOOP, TASK, NESTED_LOOP, LOOP_ENDED, RETURNED };
