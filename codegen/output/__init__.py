"""The last stage: compare the rendered files with the package on disk, and write or report."""
