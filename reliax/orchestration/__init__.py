"""Everything that touches Airflow. `dags.py` is the place to start."""
