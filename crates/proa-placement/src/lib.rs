//! Internal to proa.
