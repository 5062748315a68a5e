"""`LanguageModel`: a frozen decoder on texts, prompts and the ARACH paper's benchmarks."""
