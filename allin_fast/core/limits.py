"""The sizes past which a file is refused before it is read. docs/limits.md lists them."""

# Of a row of a text file, and so of a cell. A long novel has 3 MB.
MOST_ROW_BYTES = 16 * 2**20
# Of a text file. An array of DNA methylation has 900,000.
MOST_COLUMNS = 10**6
# Of an array in an .npz file. Hashed features seldom have more than 2**26.
MOST_ARRAY_COLUMNS = 10**8
# The nodes that a matrix may claim beyond the two that each of its entries can name.
MOST_ISOLATED_NODES = 10**6
# Of a sheet, as in Excel.
MOST_SHEET_ROWS = 2**20

# Of a compressed text or graph file, or a workbook. Only memory limits a file that is not packed.
MOST_UNPACKED_BYTES = 4 * 10**9
# How many times its own size a file may unpack to. A table of mostly zeros reaches a few hundred,
# and a workbook, whose every cell has its own address, a few dozen.
MOST_TEXT_RATIO, MOST_WORKBOOK_RATIO = 2000, 100
# A file that unpacks to less than this is harmless at any ratio.
HARMLESS_BYTES = 32 * 2**20
