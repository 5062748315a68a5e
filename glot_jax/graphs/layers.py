"""ILSE's graphs over a model's layers. They are NumPy constants, so building one under `jit` costs nothing."""

from functools import cache
from itertools import count

import numpy as np
from jaxtyping import Bool, Int, Shaped

from glot_jax.errors import check_integer
from glot_jax.graphs.edges import GraphsTuple

_GENERATORS = np.array([[[1, 1], [0, 1]], [[1, -1], [0, 1]], [[1, 0], [1, 1]], [[1, 0], [-1, 1]]])
# About 200,000 nodes, which take seconds to list.
_LARGEST_MODULUS = 64

Element = tuple[int, ...]


def cayley_graph(n: int) -> GraphsTuple:
    """Builds the Cayley graph of SL(2, Z_n), on which ILSE lays a model's layers.

    A matrix is joined to its products, on the right, with [[1, ±1], [0, 1]] and [[1, 0], [±1, 1]].

    Args:
        n: The modulus, from 2. The graph has n³ Π(1 − 1/p²) nodes, over the primes p that divide n.

    Returns:
        A jraph `GraphsTuple`, with each edge listed once in each direction. `nodes` holds the matrices, [nodes, 2, 2],
        numbered breadth-first from the identity.

    Examples:
        >>> graph = cayley_graph(3)
        >>> graph.n_node.tolist(), graph.n_edge.tolist()
        ([24], [96])
    """
    check_integer("n", n, 2, _LARGEST_MODULUS)
    elements, edges = _search(n)
    receivers, senders = np.array(edges, np.int32).T
    return _graph(senders, receivers, len(elements))._replace(nodes=np.array(elements, np.int32).reshape(-1, 2, 2))


def cayley_mask(layers: int) -> Bool[np.ndarray, "nodes nodes"]:
    """The smallest of these graphs that has a node for each layer. The nodes after theirs are virtual."""
    graph = cayley_graph(next(n for n in count(2) if len(_search(n)[0]) >= layers))
    mask = np.zeros((graph.n_node[0],) * 2, bool)
    mask[graph.receivers, graph.senders] = True
    return mask


@cache
def cayley_tables(most: int) -> tuple[tuple[int, ...], Int[np.ndarray, "nodes 4"]]:
    """The graphs that are the first to fit some number of nodes up to `most`: their sizes, and their nodes' neighbours.

    The graphs follow one another in the table, and each numbers its own nodes from 0. A missing neighbour is −1.
    """
    sizes, tables = [0], []
    for n in count(2):
        elements, edges = _search(n)
        if len(elements) > sizes[-1]:  # A later graph may be smaller, as n = 12 is.
            neighbours = np.array(edges, np.int32)[:, 1].reshape(len(elements), -1)
            tables.append(np.pad(neighbours, ((0, 0), (0, 4 - neighbours.shape[1])), constant_values=-1))
            sizes.append(len(elements))
        if sizes[-1] >= most:
            break
    return tuple(sizes[1:]), np.concatenate(tables)


def edge_list(mask: Shaped[np.ndarray, "nodes nodes"]) -> GraphsTuple:
    """Of flags or of weights."""
    receivers, senders = np.array(np.nonzero(mask), np.int32)
    graph = _graph(senders, receivers, len(mask))
    return graph if mask.dtype == bool else graph._replace(edges=mask[receivers, senders])


def _graph(senders: np.ndarray, receivers: np.ndarray, nodes: int) -> GraphsTuple:
    import jraph

    sizes = {"n_node": np.array([nodes]), "n_edge": np.array([len(senders)])}
    return jraph.GraphsTuple(nodes=None, edges=None, globals=None, senders=senders, receivers=receivers, **sizes)


@cache
def _search(n: int) -> tuple[list[Element], list[tuple[int, int]]]:
    elements: list[Element] = [(1, 0, 0, 1)]
    numbers, edges = {elements[0]: 0}, []
    for number, element in enumerate(elements):  # The list grows while it is read, as the search's queue.
        products = np.reshape(element, (2, 2)) @ _GENERATORS % n
        # Modulo 2 each generator is its own inverse, which leaves two neighbours.
        for neighbour in dict.fromkeys(map(tuple, products.reshape(-1, 4).tolist())):
            if neighbour not in numbers:
                numbers[neighbour] = len(elements)
                elements.append(neighbour)
            edges.append((number, numbers[neighbour]))
    return elements, edges
