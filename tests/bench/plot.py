"""The one plot: how many times better than the peer, on each measure."""


def plot(ratios, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 0.36 * len(ratios) + 1), layout="constrained")
    axes = figure.subplots()
    names, values = list(ratios)[::-1], list(ratios.values())[::-1]
    colours = ["#2b7a4b" if value >= 2 else "#8fae9b" if value >= 1 else "#b5482f" for value in values]
    axes.barh(names, [value - 1 for value in values], left=1, color=colours, height=0.6)
    for place, value in enumerate(values):
        axes.text(max(value, 1) * 1.08, place, f"{value:.3g}x", va="center")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.axvline(2, color="grey", linewidth=0.8, linestyle=":", zorder=0)
    axes.set(xscale="log", xlim=(min(0.5, min(values) / 1.2), max(values) * 2.5))
    axes.set_xlabel("times better than the peer (below 1 is a loss)")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110, metadata={"Software": None})
