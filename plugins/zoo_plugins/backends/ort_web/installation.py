"""Where onnxruntime-web is. The host asks in its own process, so nothing heavy is imported."""

from zoo_plugins.npm import Package, find_package


def package() -> Package:
    return find_package("onnxruntime-web", minimum="1.31")


def stamp() -> str:
    found = package()
    return f"{found.folder} {found.version} {found.node} {found.node.stat().st_mtime_ns}"
