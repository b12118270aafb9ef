"""The two halves of a ChunkLoader: which frames an epoch has, and cutting them into batches."""
