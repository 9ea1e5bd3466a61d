"""Every message has words that spaCy has never seen."""

import uuid

import spacy

UNITS = 150
nlp = spacy.blank("en")


def leak_spacy_vocabulary():
    message = " ".join(f"ticket{uuid.uuid4().hex}" for _ in range(30))
    return [token.text for token in nlp(message)]


def fix_spacy_vocabulary():
    with nlp.memory_zone():
        return leak_spacy_vocabulary()
