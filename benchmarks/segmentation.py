"""Class maps of fresh simulated scenes, and what each modality adds to them."""

import argparse

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.ensemble import RandomForestClassifier

import spfusion
from spfusion.science.segmentation.scores import confusion, mean_iou
from spfusion.science.simulator import MATERIALS


def cropped_labels(truth, products):
    column, row, width, height = products.attrs["window"]
    return truth["classes"].values[row : row + height, column : column + width]


def matched_iou(labels, classes):
    """Mean IoU with each class matched to at most one cluster."""
    matrix = confusion(labels, classes)
    return mean_iou(matrix[:, linear_sum_assignment(-matrix)[1]])


def feature_sets(products):
    mean = products.assign(cpi=(products["aolp_input"] + products["dolp_input"]) / 2)
    plain = spfusion.fuse(mean, spfusion.fit_projection(spfusion.sample_pixels(mean)))
    bands = list((products["images"] / products["images"].mean("image_band")).values)
    bands += list(products["images"].values)
    polarization = [products[name].values for name in ("q", "u", "dolp", "s0")]
    return {
        "bands alone": bands,
        "polarization alone": polarization,
        "the MFI alone": list(products["mfi"].values),
        "the MFI with a plain mean for DBCS-T": list(plain.values),
        "everything": [*bands, *polarization, *products["mfi"].values],
    }


def forest_iou(planes, labels, seed):
    """Train on the black squares of a 64 px chessboard, and score on the white ones."""
    y, x = np.indices(labels.shape)
    black = ((y // 64 + x // 64) % 2 == 0).ravel()
    pixels, labels = np.stack(planes, -1).reshape(labels.size, -1), labels.ravel()
    random = np.random.default_rng(seed)
    train, test = (random.choice(np.flatnonzero(side), 6000) for side in (black, ~black))
    forest = RandomForestClassifier(20, min_samples_leaf=3, random_state=seed)
    found = forest.fit(pixels[train], labels[train]).predict(pixels[test])
    return mean_iou(confusion(labels[test], found))


def main(first_seed, count):
    scores, invented = {}, 0
    for seed in range(first_seed, first_seed + count):
        scene, truth = spfusion.simulate(seed=seed)
        products = spfusion.process(scene)
        labels = cropped_labels(truth, products)
        results = {
            "clusters, polarizer's zero unknown": matched_iou(labels, products["classes"].values)
        }
        declared = scene.assign_attrs(polarizer_zero=truth.attrs["polarizer_zero"])
        named = spfusion.process(declared, {"segment": {"materials": MATERIALS}})["classes"].values
        results["named materials"] = mean_iou(confusion(labels, named))
        invented += bool({1, 2, 3} & set(np.unique(named)) - set(np.unique(labels)))
        if len(np.unique(labels)) == 3:
            for name, planes in feature_sets(products).items():
                results[f"forest on {name}"] = forest_iou(planes, labels, seed)
        for name, score in results.items():
            scores.setdefault(name, []).append(score)
    print("| Class map | Scenes | Mean IoU | Worst scene |\n|---|---|---|---|")
    for name, values in scores.items():
        print(f"| {name} | {len(values)} | {np.mean(values):.3f} | {min(values):.3f} |")
    print(f"\nScenes in which an absent material was named: {invented}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=5000)
    parser.add_argument("--count", type=int, default=20)
    main(**vars(parser.parse_args()))
