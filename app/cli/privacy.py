"""`wardcast audit` and `wardcast erase`."""

import typer

from app.cli.display import print_items, print_table
from app.erasure import erase
from app.intake import cells
from app.settings import read_settings
from app.site import Site
from app.timeline import clock


def show_audit(
    patient_id: str | None, who: str | None, since: str | None, until: str | None, limit: int, as_json: bool
) -> None:
    with Site(read_settings()) as site:
        first = cells.field("--since", cells.instant, since, site.json_style) if since else clock.DAWN
        last = cells.field("--until", cells.instant, until, site.json_style) if until else clock.FOREVER
        found = site.store.audit.newest(limit, None, patient_id, who, (first, last))
    print_items(found, ("at", "who", "action", "patient_id"), "No entries.", as_json)


def erase_patient(patient_id: str, confirmed: bool) -> None:
    with Site(read_settings()) as site:
        if not confirmed:
            ids = site.store.merges.all_ids(patient_id)
            typer.confirm(f"Erase all that is stored about {', '.join(ids)}? It cannot be undone.", abort=True)
        erased = erase(site, patient_id)
    print_table(("removed", "rows"), erased["removed"].items())
    for place in erased["to_check"]:
        print(f"Kept, as it is too damaged to tell whose it is, though it has the id: {place}")
