"""No table changes. Like every migration, it has the views and guards made anew."""

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    pass
