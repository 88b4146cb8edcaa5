"""A conformance suite and NumPy reference for TensorFlow's tf.distribute.

In a checkout, the four subpackages are symbolic links to the top-level folders of the same names.
"""

from pathlib import Path

if not Path(__file__).with_name("conformance").is_dir():
    raise ImportError(
        "distcheck was installed from a copy of its source that has text files in place of the "
        "symbolic links in src/distcheck/, as a ZIP archive or a checkout on Windows may have. "
        "Install it again from `git clone -c core.symlinks=true`, or from a wheel or an sdist."
    )
