"""Optuna Dashboard's own HTTP API, called without a socket."""

import json
from contextlib import contextmanager
from io import BytesIO
from wsgiref.util import setup_testing_defaults

import optuna_dashboard
import pytest

from search.results.follower import following
from search.store.optuna_study import optuna_storage


class Dashboard:
    """`app` returns the application to ask, and `refresh` lets it see the run as it is now."""

    def __init__(self, app, refresh=lambda: None):
        self.app, self.refresh = app, refresh

    def ask(self, path, method="GET", body=None):
        sent, statuses = json.dumps(body).encode(), []
        request = {"PATH_INFO": f"/api/{path}", "REQUEST_METHOD": method}
        request |= {"CONTENT_TYPE": "application/json", "CONTENT_LENGTH": str(len(sent))}
        setup_testing_defaults(request := request | {"wsgi.input": BytesIO(sent)})
        answer = b"".join(self.app()(request, lambda status, *_: statuses.append(status)))
        return int(statuses[0][:3]), json.loads(answer or "{}", parse_constant=pytest.fail)

    def studies(self):
        """By name, in the order of the dashboard's list."""
        self.refresh()
        ids = [study["study_id"] for study in self.ask("studies")[1]["study_summaries"][::-1]]
        found = [self.ask(f"studies/{own}")[1] | {"study_id": own} for own in ids]
        return {study["name"]: study for study in found}

    def save(self, shown, body):
        """Save a note on a study or a trial, as a tab does that shows it so."""
        place = "/".join(str(shown[key]) for key in ("study_id", "trial_id") if key in shown)
        note = {"version": shown["note"]["version"] + 1, "body": body}
        return self.ask(f"studies/{place}/note", "PUT", note)


@contextmanager
def plain(folder):
    with optuna_storage(folder) as storage:
        yield Dashboard(lambda: optuna_dashboard.wsgi(storage))


@contextmanager
def ours(folder):
    with following(folder) as follower:
        yield Dashboard(lambda: follower.site, follower.refresh)


def studies(folder, dashboard=plain):
    with dashboard(folder) as opened:
        return opened.studies()


def attributes(shown):
    return {each["key"]: each["value"] for each in shown["user_attrs"]}
