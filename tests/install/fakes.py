"""Distributions as pip leaves them in site-packages."""


def add_distribution(folder, name, version="1.9.1", files=(), top_level=None):
    info = folder / f"{name.replace('-', '_')}-{version}.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    (info / "RECORD").write_text("".join(f"{file},,\n" for file in files))
    if top_level:
        (info / "top_level.txt").write_text(f"{top_level}\n")


def add_package(folder, name, code=""):
    (folder / name).mkdir(parents=True)
    (folder / name / "__init__.py").write_text(code)
