"""What the page's episode viewer (`assets/viewer.js`) shows of a recorded episode.

A page finds its episodes with `library.Library`, and asks it to `embed` as many as fit. The modules that read
a dataset need the `data` extra, and only the library imports them.
"""
