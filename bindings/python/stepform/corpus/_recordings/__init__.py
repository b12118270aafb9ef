"""HDF5 files and Zarr stores: trees of arrays, in which a layout says where the episodes are."""
