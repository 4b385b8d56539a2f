"""All the SQL, behind one object, for PostgreSQL and SQLite alike."""

from app.store.database import Database
from app.store.jobs import JobStore
from app.store.keys import KeyStore
from app.store.predictions import PredictionLog
from app.store.records import RecordStore
from app.store.searches import SearchStore
from app.store.trainings import TrainingStore
from app.timeline.catalogue import Catalogue


class Store:
    def __init__(self, address: str, catalogue: Catalogue) -> None:
        self.database = Database(address)
        self.database.migrate()
        self.records = RecordStore(self.database, catalogue)
        self.keys = KeyStore(self.database)
        self.jobs = JobStore(self.database)
        self.predictions = PredictionLog(self.database)
        self.trainings = TrainingStore(self.database)
        self.searches = SearchStore(self.database)

    def ping(self) -> None:
        with self.database.connect() as connection:
            connection.exec_driver_sql("SELECT 1")

    def close(self) -> None:
        self.database.engine.dispose()
