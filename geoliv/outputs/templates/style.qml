{% from "renderers.xml" import render_symbology %}
<!DOCTYPE qgis PUBLIC 'http://mrcc.com/qgis.dtd' 'SYSTEM'>
<qgis version="3.22.0" styleCategories="Symbology|Labeling|Forms" labelsEnabled="{{ 1 if layer.label_column else 0 }}">
{{ render_symbology(layer, is_standalone=true) }}
</qgis>
