"""The pool of Ray workers that run programs.

Start at pool.py, which queues jobs. supervisor.py keeps the workers (worker.py) alive, dispatcher.py gives
them the jobs, and delivery.py their data. resources.py sizes them for the machines that cluster.py finds.
"""
