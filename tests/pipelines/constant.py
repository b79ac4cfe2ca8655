"""A model that a shell can write."""

# LightGBM's text, with one leaf.
MODEL = r"tree\nnum_class=1\nnum_tree_per_iteration=1\nmax_feature_idx=0\nobjective=regression\n"
MODEL += r"feature_names=x\nfeature_infos=none\n\nTree=0\nnum_leaves=1\nnum_cat=0\nleaf_value=%s\n"
MODEL += r"shrinkage=1\n\nend of trees\n"


def write_model(prediction: str, path: str) -> str:
    return f'printf "{MODEL}" "{prediction}" >"{path}"'
