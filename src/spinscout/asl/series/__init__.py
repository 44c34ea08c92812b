"""An ASL acquisition's volumes, their order, subtraction and quantification."""
