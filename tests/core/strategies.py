"""Random boards, and a judge of them that tries every subset."""

from hypothesis import strategies as st

from extender.core.board import Board, Mesh, union


@st.composite
def meshes(draw, width):
    cell_of = draw(st.lists(st.integers(-1, width - 1), min_size=width, max_size=width))
    cells = [
        union(1 << device for device, cell in enumerate(cell_of) if cell == number)
        for number in sorted(set(cell_of) - {-1})
    ]
    return Mesh(tuple(cells), draw(st.frozensets(st.integers(1, width), max_size=4)))


@st.composite
def boards(draw, widest=8):
    width = draw(st.integers(1, widest))
    partitions = draw(st.lists(st.integers(1, (1 << width) - 1), max_size=12))
    return Board.of(width, partitions, draw(st.lists(meshes(width), max_size=2)))


def every_valid_set(board):
    found = set(board.partitions)
    for mesh in board.meshes:
        unions = {0}
        for cell in mesh.cells:
            unions |= {mask | cell for mask in unions}
        found |= {mask for mask in unions if mask.bit_count() in mesh.sizes}
    return found
