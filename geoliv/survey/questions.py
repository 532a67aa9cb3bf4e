"""The wording of each question, which must not change once it has votes."""

from typing import TypedDict

from geoliv.core.errors import InputError
from geoliv.survey.database import Database
from geoliv.survey.settings import Settings, Wording


class QuestionRecord(TypedDict):
    """The served ``wording`` of a question, and the ``version`` that its tickets must carry."""

    wording: Wording
    version: int


def reconcile_questions(
    database: Database, settings: Settings, reword: bool
) -> dict[str, QuestionRecord]:
    """Merge the questions of ``settings`` into those that ``database`` has served before.

    Translations may be added and removed. Any other change to a question without votes increments
    its version, which invalidates the tickets for the previous wording.

    Parameters
    ----------
    database, settings
        The survey, and the settings to serve it with.
    reword
        Whether changed wordings have the same meaning, so that their votes remain valid.

    Returns
    -------
    dict
        The records by case-folded name, because ``geoliv perception`` ignores a name's case.

    Raises
    ------
    InputError
        If the wording of a question with votes has changed, and ``reword`` is false.
    """
    records: dict[str, QuestionRecord] = {
        name.casefold(): {"wording": wording, "version": 0}
        for name, wording in database.read_settings().questions.items()
    } | database.get_metadata("questions", {})
    names_with_votes = {name.casefold() for name in database.read_question_names()}
    for name, wording in settings.questions.items():
        record = records.setdefault(name.casefold(), {"wording": wording, "version": 0})
        previous = record["wording"]
        languages = previous.keys() & wording.keys()
        changed = sorted(key for key in languages if previous[key] != wording[key])
        if languages and not changed:
            record["wording"] = previous | wording
        elif reword or name.casefold() not in names_with_votes:
            record["wording"] = wording
            record["version"] += 0 if reword else 1
        else:
            text = previous[changed[0] if changed else next(iter(previous))]
            raise InputError(
                f"Question {name!r} has votes on the wording {text!r}, which --settings changes. "
                "Give the new wording another name, or pass --reword if its meaning is the same."
            )
    return records
