"""From the sources to batches: the split, the corpus, crops and augmentation."""
