"""Why a head gave its answer: the weight of each token, the token graph, and what each layer adds."""
