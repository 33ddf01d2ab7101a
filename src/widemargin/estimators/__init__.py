"""The estimators: scikit-learn's interface of parameters, validation and fitted attributes.

base                    what the kernel estimators share
svm, warm_start         what the kernel SVMs share, and keep for their next fit
classifiers             `SVC` and `NuSVC`
classifier_base         what those two share
class_order             the sorted classes of an imported model, and its file's order
regressors, outliers    `SVR`, `NuSVR`, `OneClassSVM` and `SVDD`
quantiles               `QuantileSVR`
linear, linear_base     `LinearSVC` and `LinearSVR`, and what they share
table                   the protocol by which a loop of fits shares their work
joint                   the answers of several fitted SVMs, from one kernel
kernel_table            the kernel SVMs' side of it
least_squares, bases    `KernelRegressor`, `BasisRegressor` and its basis functions
parameters              checks on the parameters
kernel_parameters       what the kernel's come to on the data of a fit
budget, probability     the parameters of those names
validation, labels      checks on X, the weights and y
outputs                 checks on a y of several columns
kernel_outputs          a kernel SVM's fit to such a y
fitting, scoring        what every `fit` does around its own work, and `score`
"""
