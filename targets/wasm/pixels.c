/* Moves an ImageData's pixels into the layout that a pipeline takes, and back. JavaScript would do it byte by byte. */
#include <stdint.h>

typedef uint8_t Bytes __attribute__((vector_size(16), aligned(1), may_alias));
typedef int32_t Words __attribute__((vector_size(16), aligned(1), may_alias));
typedef float Floats __attribute__((vector_size(16), aligned(1), may_alias));

/* Strides count elements. */
typedef struct {
    int32_t width, height, channels, across, down, apart, is_float;
} Layout;

#define EVENS(a, b) __builtin_shufflevector(a, b, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30)
#define ODDS(a, b) __builtin_shufflevector(a, b, 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31)
#define ZIP_LOW(a, b) __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23)
#define ZIP_HIGH(a, b) __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31)

/* One channel is grey, and with fewer than four the pixels are opaque. Gives -1 where a constant stands in. */
static int source_of(const Layout *to, int channel) {
    const int source = to->channels == 1 && channel < 3 ? 0 : channel;
    return source < to->channels ? source : -1;
}

/* As a Uint8ClampedArray rounds: to the nearest, with ties to even, and a NaN to zero. */
static Words rounded(Floats value) {
    value *= 255;
    const Words is_high = value > 255;
    const Words limited = ((Words)value & (value > 0) & ~is_high) | ((Words)(Floats){255, 255, 255, 255} & is_high);
    return (Words)((Floats)limited + 0x1p23f) & 255;
}

/* These two take whole vectors of a row of planes, and give the number of pixels that they did. */
static int split_vectors(const uint8_t *pixels, void *row, const Layout to) {
    int x = 0;
    for (; to.is_float && x + 4 <= to.width; x += 4)
        for (int c = 0; c < to.channels; c++) {
            const Words values = *(const Words *)(pixels + 4 * x) >> 8 * c & 255;
            *(Floats *)((float *)row + c * to.apart + x) = __builtin_convertvector(values, Floats) / 255;
        }
    for (; !to.is_float && x + 16 <= to.width; x += 16) {
        const Bytes *from = (const Bytes *)(pixels + 4 * x);
        const Bytes a = EVENS(from[0], from[1]), b = EVENS(from[2], from[3]);
        const Bytes c = ODDS(from[0], from[1]), d = ODDS(from[2], from[3]);
        uint8_t *first = (uint8_t *)row + x;
        *(Bytes *)first = EVENS(a, b);
        if (to.channels > 1) *(Bytes *)(first + to.apart) = EVENS(c, d);
        if (to.channels > 2) *(Bytes *)(first + 2 * to.apart) = ODDS(a, b);
        if (to.channels > 3) *(Bytes *)(first + 3 * to.apart) = ODDS(c, d);
    }
    return x;
}

static int join_vectors(uint8_t *pixels, const void *row, const Layout from) {
    int x = 0;
    for (; from.is_float && x + 4 <= from.width; x += 4) {
        Words joined = (Words){0} + (source_of(&from, 3) < 0 ? ~0xffffff : 0);
        for (int c = 0; c < 4; c++)
            if (source_of(&from, c) >= 0)
                joined |= rounded(*(const Floats *)((const float *)row + source_of(&from, c) * from.apart + x)) << 8 * c;
        *(Words *)(pixels + 4 * x) = joined;
    }
    for (; !from.is_float && x + 16 <= from.width; x += 16) {
#define PLANE(c) \
    (source_of(&from, c) < 0 ? (Bytes){0} - (uint8_t)(c == 3) : *(const Bytes *)((const uint8_t *)row + source_of(&from, c) * from.apart + x))
        const Bytes red = PLANE(0), green = PLANE(1), blue = PLANE(2), alpha = PLANE(3);
        const Bytes a = ZIP_LOW(red, blue), b = ZIP_LOW(green, alpha), c = ZIP_HIGH(red, blue), d = ZIP_HIGH(green, alpha);
        Bytes *to = (Bytes *)(pixels + 4 * x);
        to[0] = ZIP_LOW(a, b), to[1] = ZIP_HIGH(a, b), to[2] = ZIP_LOW(c, d), to[3] = ZIP_HIGH(c, d);
    }
    return x;
}

void farm_from_pixels(const uint8_t *pixels, uint8_t *elements, const Layout *layout) {
    const Layout to = *layout;
    for (int y = 0; y < to.height; y++, pixels += 4 * to.width, elements += to.down << 2 * to.is_float)
        for (int x = to.across == 1 ? split_vectors(pixels, elements, to) : 0; x < to.width; x++)
            for (int c = 0, at = x * to.across; c < to.channels; c++, at += to.apart) {
                if (to.is_float) ((float *)elements)[at] = pixels[4 * x + c] / 255.0f;
                else elements[at] = pixels[4 * x + c];
            }
}

void farm_to_pixels(uint8_t *pixels, const uint8_t *elements, const Layout *layout) {
    const Layout from = *layout;
    for (int y = 0; y < from.height; y++, pixels += 4 * from.width, elements += from.down << 2 * from.is_float)
        for (int x = from.across == 1 ? join_vectors(pixels, elements, from) : 0; x < from.width; x++)
            for (int c = 0; c < 4; c++) {
                const int source = source_of(&from, c), at = x * from.across + source * from.apart;
                if (source < 0) pixels[4 * x + c] = c == 3 ? 255 : 0;
                else pixels[4 * x + c] = from.is_float ? rounded((Floats){((const float *)elements)[at]})[0] : elements[at];
            }
}
