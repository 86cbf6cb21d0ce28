"""Two sets of entries and queries for recall. A language model wrote and labelled both.

`SHOP` chose `VectorMemory`'s default `min_score`, and `OFFICE` checks it. Each maps an entry to two
paraphrases that should find it, and lists queries that should find nothing.
"""

from typing import NamedTuple


class RecallSet(NamedTuple):
    paraphrases: dict[str, tuple[str, str]]
    unrelated: tuple[str, ...]


SHOP = RecallSet(
    {
        "Items that arrive damaged are refunded in full within 30 days.": (
            "My mug showed up cracked, can I get my money back?",
            "The vase was broken when I opened the box",
        ),
        "Standard shipping takes three to five business days.": (
            "How long until my parcel gets here?",
            "When should I expect delivery?",
        ),
        "To reset your password, use the link on the sign-in page.": (
            "I can't log in",
            "Forgot my login credentials, what now?",
        ),
        "We accept Visa, Mastercard and PayPal.": (
            "Which payment methods can I use?",
            "Can I pay by credit card?",
        ),
        "You can cancel a subscription at any time under Account settings.": (
            "How do I end my membership?",
            "I want to stop being billed every month",
        ),
        "Support is open Monday to Friday, from 9am to 5pm.": (
            "What are your hours?",
            "Can I reach customer service on the weekend?",
        ),
        "We ship to Canada, Mexico and the European Union.": (
            "Do you deliver abroad?",
            "Can I order from Germany?",
        ),
        "Electronics carry a two-year warranty against defects.": (
            "My headphones stopped working after a year, am I covered?",
            "How long is the guarantee?",
        ),
        "Students get 15% off with a university email address.": (
            "Is there a discount if I'm in college?",
            "Any deals for undergraduates?",
        ),
        "Clothes that do not fit can be exchanged for another size for free.": (
            "The shirt is too small",
            "Can I swap these jeans for a larger pair?",
        ),
    },
    (
        "zzz qqq",
        "asdf jkl",
        "Hello!",
        "Thanks, that is all",
        "What is the capital of Peru?",
        "Tell me a joke",
        "Who won the football last night?",
        "How do I bake sourdough bread?",
        "Explain photosynthesis",
        "Will it rain tomorrow?",
        "Write a poem about the sea",
        "What is 17 times 23?",
        "My dog keeps barking at night",
        "Recommend a good novel",
        "How far away is the moon?",
    ),
)

OFFICE = RecallSet(
    {
        "Employees have 25 days of paid leave a year.": (
            "How much vacation do I get?",
            "What is my holiday allowance?",
        ),
        "Submit receipts through the expenses portal to be reimbursed.": (
            "I paid for a client dinner myself, how do I claim it?",
            "Getting my taxi fare paid back",
        ),
        "Connect to the VPN before opening internal sites from home.": (
            "The intranet won't load when I'm remote",
            "How do I reach the company network off site?",
        ),
        "Salaries are paid on the last working day of the month.": (
            "When is payday?",
            "When do my wages arrive?",
        ),
        "The user is allergic to peanuts.": (
            "Is satay sauce safe for me to eat?",
            "Which foods must I avoid?",
        ),
        "Production deploys are frozen on Fridays.": (
            "Can I release right before the weekend?",
            "Which days may we push code live?",
        ),
        "Report a lost or stolen laptop to security immediately.": (
            "I left my computer on the train",
            "Someone took my MacBook",
        ),
        "New parents get sixteen weeks off at full pay.": (
            "What is the maternity policy?",
            "We're having a baby, how long can I stay home?",
        ),
        "Visitors must sign in at reception and wear a badge.": (
            "I have a guest coming to the office",
            "What does a client do on arriving at our building?",
        ),
        "The garage has spaces for cars and bicycles on level two.": (
            "Where can I park?",
            "Is there somewhere to leave my bike?",
        ),
    },
    (
        "xkcd qwfp",
        "lorem ipsum dolor",
        "Good morning",
        "OK, bye",
        "Who painted the Mona Lisa?",
        "Sing me a song",
        "How tall is Everest?",
        "What are the rules of chess?",
        "Why is the sky blue?",
        "Translate cat into French",
        "When did Rome fall?",
        "Solve x squared equals nine",
        "How do I tune a guitar?",
        "Name a film about pirates",
        "Do penguins have knees?",
    ),
)
