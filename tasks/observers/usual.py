"""The observers that every run has."""

from ratchet.tasks.graph.observer import Observer
from ratchet.tasks.observers.announcing import Announcing
from ratchet.tasks.observers.publishing import Publishing
from ratchet.tasks.observers.registration import Registration
from ratchet.tasks.observers.tracking import Tracking


def usual_observers(tracking: Tracking | None = None) -> list[Observer]:
    tracking = tracking or Tracking()
    return [tracking, Announcing(), Registration(tracking), Publishing(tracking)]
