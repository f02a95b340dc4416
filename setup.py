"""Find packages in both source roots. A top-level `kernels` would collide with Hugging Face's."""

from setuptools import find_packages, setup

setup(
    packages=find_packages(include=["allin_fast*"]) + find_packages("kernels"),
    package_dir={"allin_fast": "allin_fast", "allin_kernels": "kernels/allin_kernels"},
    package_data={"allin_fast": ["encoders/*/*", "pipeline/*.html"]},
)
