"""Runs learners and tasks on Ray: sessions, resource reservations and fault-tolerant actors."""
