"""VTCM, which came with v65, and the gathers and scatters that HVX can do in it."""

from __future__ import annotations

from farm.compiler.machine import Scratchpad, lane_list

_REGISTER, _PAIR = "<32 x i32>", "<64 x i32>"
# These instructions take the table's address as a number, so LLVM cannot see which memory they touch.
_FENCE = 'call void asm sideeffect "", "~{memory}"()'
_OPENING = ("%table = ptrtoint ptr %b to i32", _FENCE)
# Halfwords take the offsets of the even lanes in one register, and those of the odd lanes in the next.
_EVEN_THEN_ODD = f"shufflevector {_PAIR} %d, {_PAIR} poison, {lane_list([*range(0, 64, 2), *range(1, 64, 2)])}"


def vtcm() -> Scratchpad:
    declared = [
        "ptr @HAP_request_VTCM(i32, i32)",
        "i32 @HAP_release_VTCM(ptr)",
        "void @farm_finish_scatter(ptr)",
    ]
    bodies: dict[str, tuple[str, ...]] = {
        # A gather cannot cross pages, so the block must lie in one.
        "take": ("%block = call ptr @HAP_request_VTCM(i32 %a, i32 1)", "ret ptr %block"),
        "give_back": (
            *("%is_held = icmp ne ptr %a, null", "br i1 %is_held, label %held, label %done"),
            *("held:", "call i32 @HAP_release_VTCM(ptr %a)", "br label %done", "done:", "ret void"),
        ),
    }
    for size, suffix, offsets, ordered in (
        (4, "mw", _REGISTER, f"freeze {_REGISTER} %d"),
        (2, "mhw", _PAIR, _EVEN_THEN_ODD),
    ):
        gather, scatter = (f"@llvm.hexagon.V6.{verb}{suffix}.128B" for verb in ("vgather", "vscatter"))
        declared += [f"void {gather}(ptr, i32, i32, {offsets})", f"void {scatter}(i32, i32, {offsets}, {_REGISTER})"]
        elements, place = f"<{128 // size} x i{8 * size}>", f"i32 %table, i32 %c, {offsets} %offsets"
        bodies[f"gather{size}"] = (
            *(*_OPENING, f"%offsets = {ordered}", f"call void {gather}(ptr %a, {place})", _FENCE),
            *(f"%found = load volatile {elements}, ptr %a, align 128", f"ret {elements} %found"),
        )
        bodies[f"scatter{size}"] = (
            *(*_OPENING, f"%offsets = {ordered}", f"%words = bitcast {elements} %e to {_REGISTER}"),
            *(
                f"call void {scatter}({place}, {_REGISTER} %words)",
                "call void @farm_finish_scatter(ptr %a)",
                "ret void",
            ),
        )
    return Scratchpad({text.split()[1].partition("(")[0]: f"declare {text}" for text in declared}, bodies)
