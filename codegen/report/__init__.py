"""One self-contained HTML page about a library's ops."""
