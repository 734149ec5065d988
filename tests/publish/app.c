/* Prints the grey of one pixel of a small picture. */
#include <stdio.h>

#include "luma.h"

int main(void) {
    static uint8_t rgb[20][70][3], grey[20][70];
    rgb[7][66][0] = 200, rgb[7][66][1] = 100, rgb[7][66][2] = 50;
    halide_dimension_t colours[] = {{0, 70, 3, 0}, {0, 20, 210, 0}, {0, 3, 1, 0}}, plane[] = {{0, 70, 1, 0}, {0, 20, 70, 0}};
    halide_buffer_t in = {.host = &rgb[0][0][0], .type = {halide_type_uint, 8, 1}, .dimensions = 3, .dim = colours};
    halide_buffer_t out = {.host = &grey[0][0], .type = in.type, .dimensions = 2, .dim = plane};
    return luma(&in, &out) || printf("%d %d\n", grey[7][66], grey[7][65]) < 0;
}
