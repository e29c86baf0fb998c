"""Surveys: which answers go together, and where do voters of each age and education stand?

statsmodels ships 944 respondents of the 1996 American National Election Study. Four questions on
politics are analysed by multiple correspondence analysis (MCA). The vote, age and education are
supplementary: they are placed on the map afterwards, and have no say in it.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from statsmodels.datasets import anes96

import xgcca

figures = Path("figures")
figures.mkdir(exist_ok=True)

survey = anes96.load_pandas().data


def answers(column, limits, labels):
    return pd.cut(survey[column], [-1, *limits, 99], labels=labels, ordered=False)


sides = [2, 3, 4, 5], ["left", "centre-left", "centre", "centre-right", "right"]
items = {
    "party": answers("PID", [1, 4], ["Democrat", "independent", "Republican"]),
    "self": answers("selfLR", *sides),
    "Clinton": answers("ClinLR", *sides),
    "Dole": answers("DoleLR", *sides),
}
items = {name: item.rename(name) for name, item in items.items()}
outside = pd.DataFrame(
    {
        "vote": answers("vote", [0], ["votes Clinton", "votes Dole"]),
        "education": answers("educ", [3, 4], ["school", "some college", "degree"]),
        "age": survey["age"],
    }
)

# 1. With one question in each block, GCCA is MCA. Inertia is the answers' total variation.
model = xgcca.GCCA(6).fit(items)
print(xgcca.inertia(model).round(3).to_string(index=False))

# 2. An axis is named after the answers that contribute most to it.
table = xgcca.categories(model, items)
columns = ["item", "category", "count", "coordinate", "contribution", "cos2"]
for component in (1, 2):
    leading = table[table.component == component].nlargest(4, "contribution")
    print(f"\nComponent {component}\n{leading[columns].round(2).to_string(index=False)}")

# 3. The supplementary variables tell who gives those answers.
described = xgcca.describe(model, outside).dropna(subset="eta2").query("component <= 2")
print("\nShare of each component's variance that a supplementary variable explains")
print(described.pivot(index="variable", columns="component", values="eta2").round(2))

# 4. A supplementary individual: someone who was not in the survey.
person = {"party": ["independent"], "self": ["centre"], "Clinton": ["left"], "Dole": ["right"]}
place = xgcca.common_scores(model, {name: pd.Series(a, name=name) for name, a in person.items()})
print("\nA centrist who finds both candidates extreme:", place.iloc[0, :2].round(2).tolist())

figure, (scree, plane) = plt.subplots(
    1, 2, figsize=(13, 6), width_ratios=[1, 2.4], layout="constrained"
)
xgcca.plot.explained_variance(model, ax=scree)
xgcca.plot.categories(model, items, supplementary=outside, ax=plane)
figure.savefig(figures / "mca.png")
