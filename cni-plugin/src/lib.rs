//! The chained CNI plugin that holds a pod until its gateway works.
