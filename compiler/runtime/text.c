/* Numbers as text, exactly and with integer arithmetic alone, so that every target prints the same. */
#include "system.h"

/* Text that is too long is cut short. It lies on the stack, of which a DSP's threads have little. */
#ifdef FARM_QURT
enum { TEXT_BYTES = 512 };
#else
enum { TEXT_BYTES = 8192 };
#endif

typedef struct {
    size_t length;
    char characters[TEXT_BYTES];
} Text;

static void add_character(Text *text, char c) {
    if (text->length + 1 < sizeof text->characters) text->characters[text->length++] = c;
}

static void add_string(Text *text, const char *string) {
    while (*string) add_character(text, *string++);
}

static const char *finished(Text *text) {
    text->characters[text->length] = 0;
    return text->characters;
}

/* Least significant digit first, with room for the 767 that a double can have. */
typedef struct {
    int count;
    uint8_t digits[780];
} Decimal;

/* Both operands are below 2^27. */
static void multiply_add(Decimal *number, uint32_t factor, uint32_t carry) {
    int i = 0;
    for (; i < number->count || carry; i++, carry /= 10) {
        if (i < number->count) carry += number->digits[i] * factor;
        number->digits[i] = carry % 10;
    }
    number->count = i;
}

static void set_decimal(Decimal *number, uint64_t value) {
    number->count = 0;
    for (int shift = 48; shift >= 0; shift -= 16) multiply_add(number, 1 << 16, value >> shift & 0xffff);
}

static int digit_at(const Decimal *number, int place) {
    return place >= 0 && place < number->count ? number->digits[place] : 0;
}

static void add_digits(Text *text, const Decimal *number, int high, int low) {
    for (; high >= low; high--) add_character(text, '0' + digit_at(number, high));
}

/* Makes the digits from `place` up those of the nearest number, ties to even. */
static void round_at(Decimal *number, int place) {
    bool past_tie = digit_at(number, place) & 1;
    for (int i = 0; i < place - 1; i++) past_tie |= digit_at(number, i) != 0;
    if (digit_at(number, place - 1) + past_tie <= 5) return;
    for (; digit_at(number, place) == 9; place++) number->digits[place] = 0;
    number->digits[place] = digit_at(number, place) + 1;
    if (place >= number->count) number->count = place + 1;
}

static void add_unsigned(Text *text, uint64_t value) {
    Decimal number;
    set_decimal(&number, value);
    add_digits(text, &number, number.count ? number.count - 1 : 0, 0);
}

static void add_signed(Text *text, int64_t value) {
    if (value < 0) add_character(text, '-');
    add_unsigned(text, value < 0 ? -(uint64_t)value : (uint64_t)value);
}

static void add_pointer(Text *text, uint64_t value) {
    int shift = 60;
    while (shift && !(value >> shift)) shift -= 4;
    add_string(text, "0x");
    for (; shift >= 0; shift -= 4) add_character(text, "0123456789abcdef"[value >> shift & 15]);
}

/* An IEEE float of any format, given its bits, as printf's %f or %e would write it. */
static void add_float(Text *text, uint64_t bits, int exponent_bits, int fraction_bits, bool scientific) {
    const int all_ones = (1 << exponent_bits) - 1, biased = bits >> fraction_bits & all_ones, decimals = 6;
    const uint64_t unit = 1ull << fraction_bits, fraction = bits & (unit - 1);
    if (bits >> (exponent_bits + fraction_bits) & 1) add_character(text, '-');
    if (biased == all_ones) return add_string(text, fraction ? "nan" : "inf");

    /* The value is number / 10^point, as halving is multiplying by 5 and moving the point. */
    Decimal number;
    int point = 0, exponent = (biased ? biased : 1) - all_ones / 2 - fraction_bits;
    set_decimal(&number, biased ? fraction | unit : fraction);
    for (; exponent > 0; exponent--) multiply_add(&number, 2, 0);
    for (; exponent < 0 && number.count; exponent++, point++) multiply_add(&number, 5, 0);

    round_at(&number, (scientific ? number.count - 1 : point) - decimals);
    const int top = number.count ? number.count - 1 : 0, units = scientific ? top : point;
    add_digits(text, &number, top > units ? top : units, units);
    add_character(text, '.');
    add_digits(text, &number, units - 1, units - decimals);
    if (scientific) {
        const int power = top - point, magnitude = power < 0 ? -power : power;
        add_string(text, power < 0 ? "e-" : "e+");
        if (magnitude < 10) add_character(text, '0');
        add_unsigned(text, magnitude);
    }
}

static void add_type(Text *text, struct halide_type_t type) {
    static const char names[][7] = {"int", "uint", "float", "handle", "bfloat"};
    if (type.code == halide_type_uint && type.bits == 1) {
        add_string(text, "bool");
    } else {
        add_string(text, type.code <= halide_type_bfloat ? names[type.code] : "bad_type_code");
        add_unsigned(text, type.bits);
    }
    if (type.lanes != 1) {
        add_character(text, 'x');
        add_unsigned(text, type.lanes);
    }
}

/* Each conversion takes one of `values`: %i, %u, %b and %p; %f and %e the bits of a double; %s a string's address;
   %t the bits of a halide_type_t. */
static void add_format(Text *text, const char *format, const uint64_t *values) {
    for (; *format; format++) {
        if (*format != '%' || !format[1] || *++format == '%') {
            add_character(text, *format);
            continue;
        }
        const uint64_t value = *values++;
        switch (*format) {
        case 'i': add_signed(text, value); break;
        case 'u': add_unsigned(text, value); break;
        case 'b': add_string(text, value ? "true" : "false"); break;
        case 'p': add_pointer(text, value); break;
        case 's': add_string(text, (const char *)(uintptr_t)value); break;
        case 't': add_type(text, (struct halide_type_t){value, value >> 8, value >> 16}); break;
        default: add_float(text, value, 11, 52, *format == 'e');
        }
    }
}
