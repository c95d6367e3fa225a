"""`zoo plugins` and `zoo backends`."""

from zoo._cli.invocation import Invocation, command
from zoo._cli.progress import showing_progress
from zoo._cli.terminal import fields, plain, show, show_json, styled, table, wrapped

_PLURALS = {"pass": "passes"}


@command("plugins", "zoo plugins", workers=True)
def plugins(invocation: Invocation) -> None:
    """List the plugins, what they provide, and which are broken."""
    with showing_progress():
        found = invocation.zoo.plugins()
    if invocation.json:
        show_json({"plugins": found})
        return
    for plugin in found:
        rows = [
            (_PLURALS.get(kind, f"{kind}s"), ", ".join(names))
            for kind, names in plugin.provides.items()
        ]
        rows += [("error", plugin.error)] if plugin.error else []
        title = plain(f"{plugin.name} ({plugin.distribution} {plugin.version})")
        status = "disabled" if plugin.disabled else "broken" if plugin.error else "ok"
        show(f"{title}: {styled(status)}", *(fields(rows) if rows else []))


@command("backends", "zoo backends", workers=True)
def backends(invocation: Invocation) -> None:
    """List the runtimes, and whether each works on this machine."""
    with showing_progress():
        found = invocation.zoo.backends()
    if invocation.json:
        show_json({"backends": found})
        return
    rows = [
        [b.id, b.version or "-", b.device, "available" if b.available else "unavailable"]
        for b in found
    ]
    show(*table(["BACKEND", "VERSION", "DEVICE", "STATUS"], rows, shrink=2))
    for backend in found:
        if not backend.available:
            hint = backend.hint or ""
            # A command is not wrapped, so that it can be copied.
            is_command = hint.startswith(("pip ", "npm "))
            remedy = [f"  {plain(hint)}"] if is_command else wrapped(hint, "  ")
            show("", *wrapped(f"{backend.id}: {backend.detail}"), *remedy)
