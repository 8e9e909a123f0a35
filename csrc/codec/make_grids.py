"""Writes grids.c, the i-quants' code books, from those of the gguf package.

Run it with no arguments, in an environment that has gguf.
"""

from pathlib import Path

from gguf import quants

GRIDS = {
    "iq1": quants.IQ1_S,
    "iq2_xxs": quants.IQ2_XXS,
    "iq2_xs": quants.IQ2_XS,
    "iq2_s": quants.IQ2_S,
    "iq3_xxs": quants.IQ3_XXS,
    "iq3_s": quants.IQ3_S,
}
MOST_PACKED_POINTS = 512
ROW = "abcdefghijklmnop"

PREAMBLE = f"""\
/* Written by make_grids.py; do not edit. The grids are constants of the i-quant formats, designed
 * by the authors of ggml (https://github.com/ggml-org/ggml, MIT licence).
 *
 * Four hex digits stand for one point. They split evenly among its coordinates, lowest bits first,
 * and each part picks a byte of LEVELS. */
#include "codec/levels.h"

/* clang-format off */
#define AT(x, bits, i) (int8_t)(LEVELS >> 8 * ((x) >> (bits) * (i) & ((1 << (bits)) - 1)) & 0xFF)
#define FOUR(x, bits) AT(x, bits, 0), AT(x, bits, 1), AT(x, bits, 2), AT(x, bits, 3)
#define POINT4(x) {{FOUR(x, 4)}}
#define POINT8(x) {{FOUR(x, 2), FOUR((x) >> 8, 2)}}
#define PACKED(x) x
#define R(P, {", ".join(ROW)}) \\
    {" ".join(f"P(0x##{name})," for name in ROW[:8])} \\
    {" ".join(f"P(0x##{name})," for name in ROW[8:])}
"""


def table(name: str, kind: type) -> str:
    kind.init_grid()
    count, width = kind.grid_shape
    levels = list(kind.grid_map)
    points = [
        sum(levels.index(value) << 16 // width * i for i, value in enumerate(point))
        for point in kind.grid.reshape(count, width).tolist()
    ]
    rows = [
        ",".join(f"{point:04x}" for point in points[start : start + len(ROW)])
        for start in range(0, count, len(ROW))
    ]
    packed = f"const wb_packed_grid wb_{name}_packed = {{{{POINTS(PACKED)}}, LEVELS}};"
    return "\n".join(
        [
            f"\n#define LEVELS 0x{bytes(level & 0xFF for level in reversed(levels)).hex()}u",
            " \\\n".join(["#define POINTS(P)", *(f"    R(P,{row})" for row in rows)]),
            f"const int8_t wb_{name}_grid[{count}][{width}] = {{POINTS(POINT{width})}};",
            *([packed] if count <= MOST_PACKED_POINTS else []),
            "#undef LEVELS\n#undef POINTS\n",
        ]
    )


if __name__ == "__main__":
    tables = "".join(table(name, kind) for name, kind in GRIDS.items())
    Path(__file__).with_name("grids.c").write_text(PREAMBLE + tables)
