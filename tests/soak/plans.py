"""What each job of the run is meant to do, and what would be a true account of it."""

import io
import zipfile
from dataclasses import dataclass, field

from support.processes import until_exists


@dataclass
class Plan:
    id: str
    lines: int = 1
    exit_code: int = 0
    pause: float = 0
    endless: bool = False
    forks: bool = False
    cpus: float = 0
    package: str | None = None
    anywhere: bool = False
    acknowledged: bool = False
    dropped_submit: bool = False
    stop_sent: bool = False
    shim_killed: bool = False
    deleted: bool = False
    moved: bool = False
    followed: list = field(default_factory=list)
    ending: dict | None = None
    log: str | None = None

    @classmethod
    def draw(cls, number, chance, reserving):
        return cls(
            id=f"job-{number}",
            lines=chance.choice([0, 1, 10, 1000, 20_000]),
            exit_code=chance.choice([0, 0, 0, 1, 42]),
            pause=chance.choice([0, 0, 0, 0.05, 0.5]),
            endless=chance.random() < 0.08,
            forks=chance.random() < 0.1,
            cpus=0.01 if chance.random() < reserving else 0,
            package=f"package-{number // 20}" if chance.random() < 0.15 else None,
            anywhere=chance.random() < 0.2,
        )

    @property
    def whole(self):
        """The jobs that a stop or a delete of this one takes."""
        return [self]

    @property
    def needs_new_agent(self):
        return False

    @property
    def metadata(self):
        return {"remora/placement": "any"} if self.anywhere else {}

    @property
    def package_name(self):
        return f"_ray_pkg_{self.package}.zip"

    @property
    def may_be_deleted(self):
        """A dropped submit may reach a slow agent after the delete, and rightly run again."""
        return (self.stop_sent or not self.endless) and not self.dropped_submit

    @property
    def true_listing(self):
        """The status of each entry that a list should have for this job, once the run is over."""
        return [self.ending["status"]] if self.ending and not self.deleted else []

    def is_listed_truly(self, statuses):
        return statuses == self.true_listing

    def archive(self):
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            archive.writestr(zipfile.ZipInfo("data.txt"), f"{self.package}\n")
        return content.getvalue()

    def script(self, marks, finale, id=None, exit_code=None):
        steps = [
            marks.begin(id or self.id),
            self.forks and "(setsid sleep 999 &)",
            self.package and "cat data.txt",
            f"seq {self.lines}",
            self.pause and f"sleep {self.pause}",
            self.endless and until_exists(finale).replace("0.02", "1"),
            "printf 'é end'",
            marks.end(id or self.id),
            f"exit {exit_code or self.exit_code}",
        ]
        return "; ".join(filter(None, steps))

    def request(self, marks, finale):
        return {
            "entrypoint": self.script(marks, finale),
            "metadata": self.metadata,
            "submission_id": self.id,
            "entrypoint_num_cpus": self.cpus,
            "runtime_env": {"working_dir": f"gcs://{self.package_name}"} if self.package else {},
        }

    def faults(self, runs):
        """Yield each way in which the agent's account of this job is not the truth."""
        if runs > 1:
            yield f"it ran {runs} times"
        if self.ending is None:
            if self.acknowledged or runs:
                yield "it is lost"
            return
        status, code = self.ending["status"], self.ending["driver_exit_code"]
        head = f"{self.package}\n" if self.package else ""
        whole = head + "".join(f"{n}\n" for n in range(1, self.lines + 1)) + "é end"
        if code is not None:
            true_status = "FAILED" if self.exit_code else "SUCCEEDED"
            if (status, code, runs, self.log) != (true_status, self.exit_code, 1, whole):
                yield f"it is {status} with code {code}, {runs} runs, {len(self.log)} characters"
        elif status == "STOPPED":
            if not self.stop_sent:
                yield "it was stopped, and nobody asked for that"
        elif not (self.shim_killed and "shim was lost" in self.ending["message"]):
            yield f"it is {status}: {self.ending['message']}"
        # The shell may report a child that a stop has ended.
        if not whole.startswith(self.log.replace("Terminated\n", "")):
            yield f"its log ends with {self.log[-40:]!r}, which it never wrote"
        yield from self.follower_faults()

    def follower_faults(self):
        for text, to_the_end in self.followed:
            if text != (self.log if to_the_end else self.log[: len(text)]):
                yield f"a follower got {len(text)} characters of {len(self.log)}, or others"
