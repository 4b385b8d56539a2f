"""All the SQL, behind one object, for PostgreSQL and SQLite alike."""

from app.store.advice import AdviceStore
from app.store.alerts import AlertStore
from app.store.audit import Audit
from app.store.changes import ChangeQueue
from app.store.database import Database
from app.store.erasure import Eraser
from app.store.identifiers import IdentifierStore
from app.store.jobs import JobStore
from app.store.keys import KeyStore
from app.store.merges import MergeStore
from app.store.messages import MessageStore
from app.store.outbox import Outbox
from app.store.predictions import PredictionLog
from app.store.records import RecordStore
from app.store.resources import ResourceStore
from app.store.searches import SearchStore
from app.store.sessions import SessionStore
from app.store.trainings import TrainingStore
from app.store.watches import WatchStore
from app.store.worklist import WorklistStore
from app.timeline.catalogue import Catalogue


class Store:
    def __init__(self, address: str, catalogue: Catalogue) -> None:
        self.database = Database(address)
        self.database.migrate()
        self.audit, self.eraser = Audit(self.database), Eraser(self.database)
        self.changes = ChangeQueue(self.database)
        self.records = RecordStore(self.database, catalogue, self.changes, self.audit)
        self.worklist = WorklistStore(self.database, self.audit)
        self.merges = MergeStore(self.database, self.records, self.changes, self.audit)
        self.identifiers = IdentifierStore(self.database)
        self.messages = MessageStore(self.database)
        self.resources = ResourceStore(self.database)
        self.watches = WatchStore(self.database)
        self.alerts = AlertStore(self.database, self.audit)
        self.outbox = Outbox(self.database)
        self.advice = AdviceStore(self.database, self.audit)
        self.keys = KeyStore(self.database, self.audit)
        self.sessions = SessionStore(self.database)
        self.jobs = JobStore(self.database, self.audit)
        self.predictions = PredictionLog(self.database, self.audit)
        self.trainings = TrainingStore(self.database)
        self.searches = SearchStore(self.database)

    def ping(self) -> None:
        with self.database.connect() as connection:
            connection.exec_driver_sql("SELECT 1")

    def close(self) -> None:
        self.database.engine.dispose()
