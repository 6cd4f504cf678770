"""What the name of a column says, however it is punctuated."""

import re

# Matched against a name's words. `age` counts only as a person's: an account has an age too.
_PROTECTED_NAME = re.compile(
    r"\b(sex|gender|race|ethnic|ethnicity|religion|marital|marriage|married|nationality|national origin"
    r"|disability|pregnancy|birth|birthdate|dob)\b"
    r"|^((applicant|borrower|client|cust|customer|holder|person) )?age( band| group| (in )?(years|yrs))?$"
)


def words(name: str) -> str:
    """`DateOfBirth`, `date.of.birth` and `DATE_OF_BIRTH` are all `date of birth`."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).casefold()


def names_a_protected_attribute(name: str) -> bool:
    return bool(_PROTECTED_NAME.search(words(name)))
