"""The open captures that follow children. Kept apart, since a worker that captures nothing also looks here."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from profspec.capture.children.family import Family

families: "list[Family]" = []
